use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "host.corrupt-state",
    title: "A state file of the kubelet or the runtime is damaged",
    explanation: "A checkpoint, database, certificate or config file is empty or damaged, as after a power cut or a \
        full disk. The program that owns it exits at every start.",
    check: "Read the last lines of the program's journal, and run `ls -lL` on the file.",
    advice: "Restore that one file, or move it aside if the program writes it again. The node needs no new join.",
    ..Cause::BLANK
};
