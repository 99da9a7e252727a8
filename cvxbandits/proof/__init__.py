"""The certificates. This code is trusted: a solver hands in a witness, and it is accepted or refused."""
