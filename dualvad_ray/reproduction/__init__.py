"""Reproduce a paper's table: what a recipe says (`recipe`), and how its rows are run (`runner`)."""
