"""Write the README's example tables into the working folder. They are the Pima data, cut up in two ways."""

from flkit.datasets.pima import load_pima

patients = load_pima().rename(columns=str.lower)
patients["outcome"] = patients["outcome"].map({0: "healthy", 1: "diabetic"})
patients.insert(0, "patient", [f"P{number:03}" for number in range(len(patients))])

tables = {
    # Vertical: the same patients, with other columns. The lab has not seen all of them.
    "clinic.csv": patients.drop(columns=["glucose", "insulin"]),
    "lab.csv": patients[["patient", "glucose", "insulin"]].sample(700, random_state=0),
    # Horizontal: the same columns, with other patients.
    "north.csv": patients[patients["age"] < 35],
    "south.csv": patients[patients["age"] >= 35],
}
for name, table in tables.items():
    table.to_csv(name, index=False)
print("Wrote", ", ".join(tables))
