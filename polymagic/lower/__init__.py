"""The lowering: carries a checked schedule out as loop IR, for a CPU or for a GPU. It chooses no step."""
