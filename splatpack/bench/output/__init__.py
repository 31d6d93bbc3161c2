"""What a sweep gives back: its report, tables, plots and page, and the folder that holds them."""
