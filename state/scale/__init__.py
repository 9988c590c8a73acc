"""What a scale's subjects share: items, skills, judges, tutors and fitted parameters."""
