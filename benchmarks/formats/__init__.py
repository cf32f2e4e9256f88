"""Each reader and writer compared with its format's reference library."""
