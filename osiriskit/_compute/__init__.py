"""JIT compilation and parallel execution. This package contains no biometric logic."""
