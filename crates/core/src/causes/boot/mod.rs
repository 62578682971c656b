pub mod ignition_not_fetched;
pub mod script_failed;
pub mod user_data_invalid;
