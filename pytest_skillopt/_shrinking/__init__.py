"""Making a skill smaller, as far as its cases can show that nothing is lost."""
