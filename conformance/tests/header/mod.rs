//! Reads `hashaccel.h`, and describes its structs and functions to `ffi/tests/boundary.h`.

use std::fmt::Write;

/// A field, a parameter, or a function with its result.
pub struct Declared {
    /// As C writes it, but for an array's length.
    c_type: String,
    pub name: String,
    /// Such as `[4]`, or nothing.
    length: String,
}

impl Declared {
    fn parse(text: &str) -> Self {
        let (text, length) = text.split_at(text.find('[').unwrap_or(text.len()));
        let (c_type, name) = text.split_at(text.rfind([' ', '*']).unwrap() + 1);
        Self { c_type: c_type.trim().into(), name: name.into(), length: length.into() }
    }

    /// An initializer of a `Member`.
    fn member(&self, owner: &str, offset: &str) -> String {
        let Self { c_type, name, length } = self;
        let bare = c_type.replace("const", "").replace("struct", "").replace(' ', "");
        let is_const = u8::from(c_type.starts_with("const"));
        format!("{{\"{owner}\", \"{bare}{length}\", \"{name}\", {is_const}, {offset}}},\n")
    }
}

#[derive(Default)]
pub struct Header {
    structs: Vec<(String, Vec<Declared>)>,
    pub functions: Vec<(Declared, Vec<Declared>)>,
}

impl Header {
    pub fn parse(text: &str) -> Self {
        let is_code = |line: &&str| !line.starts_with(['/', '*', '#']) && !line.contains("\"C\"");
        let lines: Vec<_> = text.lines().map(str::trim).filter(is_code).collect();
        let (code, mut header) = (lines.join(" "), Self::default());
        let mut statements = code.split(';').map(str::trim);
        while let Some(statement) = statements.next() {
            if let Some((head, first)) = statement.split_once('{') {
                let rest = statements.by_ref().take_while(|field| !field.starts_with('}'));
                let fields = [first].into_iter().chain(rest).map(Declared::parse).collect();
                header.structs.push((Declared::parse(head.trim()).name, fields));
            } else if let Some((head, list)) = statement.split_once('(')
                && !head.starts_with("typedef")
            {
                let list = list.trim_end_matches(')').split(',').filter(|&each| each != "void");
                header.functions.push((Declared::parse(head), list.map(Declared::parse).collect()));
            }
        }
        header
    }

    /// The text of `declared.h`. A call's arguments are an array of words, with a `Member` for each.
    pub fn described(&self) -> String {
        let [mut members, mut wrappers, mut functions] = [const { String::new() }; 3];
        for (name, fields) in &self.structs {
            for field in fields {
                members += &field.member(name, &format!("offsetof({name}, {})", field.name));
            }
        }
        for (Declared { c_type: result, name, .. }, parameters) in &self.functions {
            let (before, after) = match &**result {
                "hashaccel_status" => ("return", ""),
                "void" => ("", "return HASHACCEL_OK;"),
                _ => continue,
            };
            let list = |form: &dyn Fn(usize, &str) -> String| {
                let each = parameters.iter().enumerate().map(|(at, each)| form(at, &each.c_type));
                each.collect::<Vec<_>>().join(", ")
            };
            let _ = writeln!(
                wrappers,
                "static hashaccel_status call_{name}(const uint64_t* a) {{ {before} {name}({}); {after} }}\n\
                 static inline Arguments pack_{name}({}) {{ return (Arguments){{{{{}}}}}; }}",
                list(&|at, c_type| format!("({c_type})a[{at}]")),
                list(&|at, c_type| format!("{c_type} a{at}")),
                list(&|at, _| format!("(uint64_t)a{at}")),
            );
            functions += &format!("{{\"{name}\", call_{name}}},\n");
            for (at, parameter) in parameters.iter().enumerate() {
                members += &parameter.member(name, &(8 * at).to_string());
            }
        }
        format!(
            "{wrappers}static const Member MEMBERS[] = {{\n{members}}};\n\
             static const Function FUNCTIONS[] = {{\n{functions}}};\n"
        )
    }
}
