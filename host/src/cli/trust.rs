//! `callgate trust`.

use super::api::{Api, segment};
use super::output::{self};
use super::{Global, Outcome};
use crate::api::packs::{NewRevocation, RevocationView};
use crate::state::store::PublisherKey;
use serde_json::Value;

#[derive(clap::Subcommand)]
pub enum TrustCommand {
    /// List publishers' keys, or what is revoked
    #[command(after_help = "Example:\n  callgate trust list --revoked")]
    List {
        #[arg(long)]
        revoked: bool,
    },
    /// Take a publisher's packs when this key signs them
    #[command(after_help = "Example:\n  callgate trust add acme --key acme.pub --pack 'refunds*'")]
    Add {
        publisher: String,
        /// A public key's file, or its line of Base64
        #[arg(long, value_name = "PUB")]
        key: String,
        /// Only packs whose names match this glob; repeatable
        #[arg(long = "pack", default_value = "*")]
        packs: Vec<String>,
    },
    /// Retire a key: what it signed keeps running, and nothing more is installed
    #[command(after_help = "Example:\n  callgate trust remove 9F3A0C7D12E4B568")]
    Remove { id: String },
    /// Revoke a key or a pack: each policy that rests on it denies the calls that it covered
    #[command(after_help = "Example:\n  callgate trust revoke 9F3A0C7D12E4B568 --reason 'key leaked'")]
    Revoke {
        /// A key's id, or a pack's digest
        id: String,
        /// For the audit trail
        #[arg(long)]
        reason: Option<String>,
    },
    /// Take a revocation back
    #[command(after_help = "Example:\n  callgate trust reinstate 9F3A0C7D12E4B568")]
    Reinstate { id: String },
}

impl TrustCommand {
    pub async fn run(self, global: &Global) -> Outcome {
        let api = Api::connect(global)?;
        match self {
            Self::List { revoked: false } => {
                let fields = ["id", "publisher", "packs", "declared", "revoked"];
                api.print_list("trust", &fields, "No publisher is trusted.").await
            }
            Self::List { revoked: true } => {
                let fields = ["id", "revoked_by", "revoked_at", "policies", "reason"];
                api.print_list("revocations", &fields, "Nothing is revoked.").await
            }
            Self::Add { publisher, key, packs } => {
                let key = PublisherKey {
                    publisher,
                    key: super::pack::public_key(&key)?.base64(),
                    packs: packs.try_into()?,
                };
                let added = api.for_a_person()?.post("trust", &key).await?;
                api.print(&added, |key: Value| output::fields(&key, &["id", "publisher", "packs", "revoked"]))
            }
            Self::Remove { id } => api
                .print_done(&api.delete(&format!("trust/{}", segment(&id))).await?, format!("Retired {id}.")),
            Self::Revoke { id, reason } => {
                let revoked = api
                    .post(
                        "revocations",
                        &NewRevocation { id: id.try_into().map_err(anyhow::Error::msg)?, reason },
                    )
                    .await?;
                api.print(&revoked, |revoked: RevocationView| match revoked.policies.is_empty() {
                    true => say!("Revoked. No enforcing policy rests on it; if one should, check the id in `callgate pack list`."),
                    false => say!(
                        "Revoked. These deny every call that they covered until they are updated or removed: {}",
                        output::safe(revoked.policies.join(", "))
                    ),
                })
            }
            Self::Reinstate { id } => {
                let done = api.for_a_person()?.delete(&format!("revocations/{}", segment(&id))).await?;
                api.print_done(&done, format!("Reinstated {id}."))
            }
        }
    }
}
