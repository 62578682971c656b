pub mod data_loss;
