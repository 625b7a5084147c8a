"""Device selection and the numerical kernels."""
