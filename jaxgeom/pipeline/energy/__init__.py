"""The Hamiltonian analysis and the valid-chain classifier."""
