"""Every kind of signal under every corruption, with default settings, and real files."""
