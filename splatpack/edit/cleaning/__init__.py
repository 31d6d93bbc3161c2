"""Finding detached clusters, needles and haze, with no setting, in bounded memory.

`survey` sums a scene up in grid cells and a list of long needles. `body` joins the cells into parts, and
decides which parts are real. `debris` judges the rest by its distance from those.
Every length is in units of the scene's typical splat size.
"""
