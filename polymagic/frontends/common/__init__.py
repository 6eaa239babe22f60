"""What the front ends share: a writer of loop IR, views of arrays, and signless arithmetic."""
