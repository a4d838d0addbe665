"""Small faulty jobs. Each is a plain script that knows nothing of mlwatch, and ends by itself."""
