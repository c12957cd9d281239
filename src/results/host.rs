use serde::{Deserialize, Serialize};

use super::Build;
use crate::sys;
use crate::values::fields::documented;

documented! {
    /// Where a run took place.
    #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct Host {
        /// The machine, and walsim's version.
        pub kernel: String,
        /// See above.
        pub cores: usize,
        /// See above.
        pub walsim: String,
        /// The real servers' major version and build.
        pub postgres: Option<String>,
        /// See above.
        pub postgres_build: Option<Box<Build>>,
    }
}

impl Host {
    pub fn this() -> Self {
        Self {
            kernel: format!(
                "{} {}",
                std::env::consts::OS.replace("linux", "Linux"),
                sys::kernel_release()
            ),
            cores: sys::cores(),
            walsim: env!("CARGO_PKG_VERSION").to_owned(),
            postgres: None,
            postgres_build: None,
        }
    }
}
