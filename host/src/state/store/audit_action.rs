//! Everything that the audit trail records. The names are stored, so none may change.

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum AuditAction {
    #[strum(serialize = "approval.approve")]
    ApprovalApprove,
    #[strum(serialize = "approval.deny")]
    ApprovalDeny,
    #[strum(serialize = "config.load")]
    ConfigLoad,
    #[strum(serialize = "config.reload")]
    ConfigReload,
    #[strum(serialize = "config.reload_failed")]
    ConfigReloadFailed,
    #[strum(serialize = "console.sign_in")]
    ConsoleSignIn,
    #[strum(serialize = "grant.create")]
    GrantCreate,
    #[strum(serialize = "grant.revoke")]
    GrantRevoke,
    #[strum(serialize = "key.create")]
    KeyCreate,
    #[strum(serialize = "key.revoke")]
    KeyRevoke,
    #[strum(serialize = "login.create")]
    LoginCreate,
    #[strum(serialize = "login.delete")]
    LoginDelete,
    #[strum(serialize = "login.expired")]
    LoginExpired,
    #[strum(serialize = "pack.accept")]
    PackAccept,
    #[strum(serialize = "pack.candidate")]
    PackCandidate,
    #[strum(serialize = "pack.install")]
    PackInstall,
    #[strum(serialize = "pack.update")]
    PackUpdate,
    #[strum(serialize = "policy.candidate")]
    PolicyCandidate,
    #[strum(serialize = "policy.delete")]
    PolicyDelete,
    #[strum(serialize = "policy.drop_candidate")]
    PolicyDropCandidate,
    #[strum(serialize = "policy.load")]
    PolicyLoad,
    #[strum(serialize = "policy.promote")]
    PolicyPromote,
    #[strum(serialize = "policy.rollback")]
    PolicyRollback,
    #[strum(serialize = "secret.delete")]
    SecretDelete,
    #[strum(serialize = "secret.set")]
    SecretSet,
    #[strum(serialize = "server.add")]
    ServerAdd,
    #[strum(serialize = "server.approve_schema")]
    ServerApproveSchema,
    #[strum(serialize = "server.baseline")]
    ServerBaseline,
    #[strum(serialize = "server.delete")]
    ServerDelete,
    #[strum(serialize = "server.disable")]
    ServerDisable,
    #[strum(serialize = "server.drift")]
    ServerDrift,
    #[strum(serialize = "server.edit")]
    ServerEdit,
    #[strum(serialize = "server.enable")]
    ServerEnable,
    #[strum(serialize = "server.lock")]
    ServerLock,
    #[strum(serialize = "server.pending")]
    ServerPending,
    #[strum(serialize = "server.probe")]
    ServerProbe,
    #[strum(serialize = "server.quarantine")]
    ServerQuarantine,
    #[strum(serialize = "server.pin_code")]
    ServerPinCode,
    #[strum(serialize = "server.upgrade")]
    ServerUpgrade,
    #[strum(serialize = "server.rollback")]
    ServerRollback,
    #[strum(serialize = "server.new_host")]
    ServerNewHost,
    #[strum(serialize = "server.approve_host")]
    ServerApproveHost,
    #[strum(serialize = "server.confined")]
    ServerConfined,
    #[strum(serialize = "server.unconfined")]
    ServerUnconfined,
    #[strum(serialize = "skill.add")]
    SkillAdd,
    #[strum(serialize = "skill.approve")]
    SkillApprove,
    #[strum(serialize = "skill.degraded")]
    SkillDegraded,
    #[strum(serialize = "skill.delete")]
    SkillDelete,
    #[strum(serialize = "skill.detected")]
    SkillDetected,
    #[strum(serialize = "skill.edit")]
    SkillEdit,
    #[strum(serialize = "skill.rescan")]
    SkillRescan,
    #[strum(serialize = "skill.waive")]
    SkillWaive,
    #[strum(serialize = "trust.add")]
    TrustAdd,
    #[strum(serialize = "trust.reinstate")]
    TrustReinstate,
    #[strum(serialize = "trust.remove")]
    TrustRemove,
    #[strum(serialize = "trust.revoke")]
    TrustRevoke,
    #[strum(serialize = "webhook.delete")]
    WebhookDelete,
    #[strum(serialize = "webhook.set")]
    WebhookSet,
    #[strum(serialize = "workspace.backup")]
    WorkspaceBackup,
    #[strum(serialize = "workspace.restore")]
    WorkspaceRestore,
    #[strum(serialize = "workspace.rotate_key")]
    WorkspaceRotateKey,
}
