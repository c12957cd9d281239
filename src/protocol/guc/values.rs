//! The ways in which the value of a configuration parameter can be written.

/// PostgreSQL cuts names off at this many bytes.
const MAX_NAME_LENGTH: usize = 63;

struct Unit {
    name: &'static str,
    /// In bytes or in microseconds.
    size: f64,
}

const fn unit(name: &'static str, size: u64) -> Unit {
    Unit {
        name,
        size: size as f64,
    }
}

const MEMORY_UNITS: &[Unit] = &[
    unit("TB", 1 << 40),
    unit("GB", 1 << 30),
    unit("MB", 1 << 20),
    unit("kB", 1 << 10),
    unit("B", 1),
];

const TIME_UNITS: &[Unit] = &[
    unit("d", 86_400_000_000),
    unit("h", 3_600_000_000),
    unit("min", 60_000_000),
    unit("s", 1_000_000),
    unit("ms", 1_000),
    unit("us", 1),
];

/// The units that a parameter takes, from the largest down, and the size of the one that it is kept in.
fn units_like(base: &str) -> Option<(&'static [Unit], f64)> {
    if base == "8kB" {
        return Some((MEMORY_UNITS, 8192.0));
    }
    [MEMORY_UNITS, TIME_UNITS].into_iter().find_map(|units| {
        let base = units.iter().find(|unit| unit.name == base)?;
        Some((units, base.size))
    })
}

/// Reads a number with or without a unit, as a multiple of the unit `base`.
pub fn number_in_unit(text: &str, base: &str) -> Option<f64> {
    let text = text.trim();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (number, name): (f64, _) = (digits.trim().parse().ok()?, &text[digits.len()..]);
    if name.is_empty() {
        return Some(number);
    }
    let (units, base_size) = units_like(base)?;
    let unit = units.iter().find(|unit| unit.name == name)?;
    Some(number * unit.size / base_size)
}

/// Zero and negative numbers have special meanings, so they get no unit.
pub fn with_unit(number: f64, base: &str) -> Option<String> {
    let (units, base_size) = units_like(base).filter(|_| number > 0.0)?;
    let total = number * base_size;
    let unit = units.iter().find(|unit| total % unit.size == 0.0)?;
    Some(format!("{}{}", total / unit.size, unit.name))
}

/// PostgreSQL takes any prefix of a boolean's word that is not ambiguous.
pub fn parse_bool(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    let is_true = begins(["true", "yes", "on", "1"]);
    (is_true != begins(["false", "no", "off", "0"])).then_some(is_true)
}

pub fn on_or_off(text: &str) -> Option<&'static str> {
    parse_bool(text).map(|is_on| if is_on { "on" } else { "off" })
}

/// The name is cut off, and every byte that is not printable ASCII is escaped.
pub fn application_name(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_LENGTH)]
        .bytes()
        .map(|byte| match byte {
            b' '..=b'~' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        })
        .collect()
}

/// A date style has two halves, the format and the order of the fields. The text may give either or both.
pub fn date_style(text: &str, current: &str) -> Option<String> {
    let (mut format, mut order) = (None, None);
    for word in text.split(',').filter(|_| !text.trim().is_empty()) {
        let (half, name) = match word.trim().to_ascii_lowercase().as_str() {
            "iso" => (&mut format, "ISO"),
            "sql" => (&mut format, "SQL"),
            "postgres" | "postgresql" => (&mut format, "Postgres"),
            "german" => (&mut format, "German"),
            "ymd" => (&mut order, "YMD"),
            "dmy" | "euro" | "european" => (&mut order, "DMY"),
            "mdy" | "us" | "noneuro" | "noneuropean" => (&mut order, "MDY"),
            _ => return None,
        };
        if *half.get_or_insert(name) != name {
            return None;
        }
    }
    let (current_format, current_order) = current.split_once(", ")?;
    let implied_order = match format {
        Some("German") => "DMY",
        _ => current_order,
    };
    let (format, order) = (
        format.unwrap_or(current_format),
        order.unwrap_or(implied_order),
    );
    Some(format!("{format}, {order}"))
}

/// Each encoding's own name, and then its common aliases.
const ENCODINGS: &str = "\
    SQL_ASCII UTF8=unicode MULE_INTERNAL EUC_CN EUC_JP EUC_JIS_2004 EUC_KR EUC_TW BIG5=win950 \
                         GB18030 GBK=win936 JOHAB UHC=win949 SJIS=shiftjis=mskanji=win932 \
                         SHIFT_JIS_2004 KOI8R=koi8 KOI8U LATIN1=iso88591 LATIN2=iso88592 \
                         LATIN3=iso88593 LATIN4=iso88594 LATIN5=iso88599 LATIN6=iso885910 \
                         LATIN7=iso885913 LATIN8=iso885914 LATIN9=iso885915 LATIN10=iso885916 \
                         ISO_8859_5 ISO_8859_6 ISO_8859_7 ISO_8859_8 WIN866=alt WIN874 WIN1250 \
                         WIN1251=win WIN1252 WIN1253 WIN1254 WIN1255 WIN1256 WIN1257 WIN1258";

/// Case and punctuation do not matter in the name of an encoding.
pub fn encoding(text: &str) -> Option<&'static str> {
    let simplify = |name: &str| {
        name.to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "")
            .replace("windows", "win")
    };
    let wanted = simplify(text);
    ENCODINGS
        .split(' ')
        .find(|names| names.split('=').any(|name| simplify(name) == wanted))?
        .split('=')
        .next()
}
