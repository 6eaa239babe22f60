"""Drawing: lattices, arrays and listings as marks on a canvas, and those marks as matplotlib figures."""
