"""`_byte_floor.py INPUT OUTPUT SIZE`: the least that a Numba program can take on a job.

It starts, loads one cached kernel, reads the input, and writes SIZE bytes.
"""

import sys

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def last_byte(data):
    return data[-1]


def move_bytes(input_name, output_name, size):
    buffer = np.full(4 * 2**20, 255, np.uint8)
    last_byte(buffer)
    with open(input_name, "rb", buffering=0) as source:
        while source.readinto(buffer):
            pass
    with open(output_name, "wb", buffering=0) as target:
        while size > 0:
            size -= target.write(buffer[:size])


if __name__ == "__main__":
    move_bytes(sys.argv[1], sys.argv[2], int(sys.argv[3]))
