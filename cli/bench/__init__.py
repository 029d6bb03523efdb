"""`matmill bench`: races matmill against its peers, checks their answers and reports."""
