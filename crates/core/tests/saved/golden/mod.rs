//! Whole plans and reports, compared with the files in tests/data/golden. See tests/data/README.md.

mod plans;
mod render;
mod reports;
mod shell_functions;

#[track_caller]
fn assert_golden(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../data/golden");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// The word that the JSON has for a value, which outlives the names in the code.
fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).unwrap().as_str().unwrap().to_owned()
}
