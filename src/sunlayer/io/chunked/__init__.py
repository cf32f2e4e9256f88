"""Arrays that are read and written one box at a time, in bounded memory."""
