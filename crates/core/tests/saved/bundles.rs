//! What a bundle keeps of saved facts.
