"""The adaptive codec: each splat has its own precision, and is predicted from the splats before it.

`docs/spk-adaptive.md` specifies it. One routine, `walk`, describes a block for encoding and decoding.
"""
