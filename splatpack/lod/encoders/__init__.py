"""One encoder for each container of levels: it cuts a scene into cells for its format's own encoder."""
