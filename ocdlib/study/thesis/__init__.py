"""The experiments of the thesis (Liu 2022), and the future work that it names. Each module runs one and sums it up."""
