"""Tables with a row for each subject and a column for each item, and the quiz results of schools."""
