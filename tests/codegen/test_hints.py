"""A hint that LLVM does not take leaves no message in the notebook."""

import numpy as np

import polymagic


def test_a_loop_that_stays_rolled_prints_nothing(capfd):
    terms = " + ".join(f"A[i][(j * {k} + k) % 7] / {k}" for k in range(3, 30))
    source = f"""void f(int n, double A[n][8], double B[n]) {{
      for (int i = 0; i < n; i++)
        for (int j = 0; j < 9; j++)
          for (int k = 0; k < j / 2 + 2; k++) B[i] += {terms};
    }}"""
    program = polymagic.compile(source, target="cpu", schedule="unroll(k)")
    program(A=np.ones((4, 8)), B=(B := np.zeros(4)))
    assert B.all()
    assert capfd.readouterr().err == ""
