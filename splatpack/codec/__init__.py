"""The column codecs of `.spk`, as named stages that can be swapped and added to. No file I/O."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "columns": ["Column", "HUFFMAN", "STORED", "expect"],
        "compose": ["Codec"],
        "exact": ["Lossless"],
        "orders": ["ORDERS", "Order"],
        "packed": ["Alpha", "Chunks", "SmallestThree"],
        "registry": ["register_stage", "stage_ids"],
        "scalar": ["Half", "Range", "ShBands", "Step"],
        "stage": ["Stage"],
        "vector": ["Codebook"],
    },
)
