"""The viewer: a page that streams `.spk` files into the PlayCanvas engine, served or exported."""
