"""What the SPZ and SOG encoders share: choosing bytes that a general-purpose compressor packs well.

Errors are counted in bits throughout: a weight is a sensitivity divided by the price. Pruning and geometry
depend neither on opacity and colour nor on the colour's sensitivity, as `Sensitivity.settled` requires.
"""
