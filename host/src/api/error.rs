//! Why a request is refused.

use crate::base::config::ConfigError;
use crate::base::listener::Problem;
use crate::base::oauth::OauthError;
use crate::engine::packs::PackError;
use crate::state::auth::Principal;
use crate::state::store::{Role, StoreError};
use callgate_core::skill::SkillError;
use hyper::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    /// The same for every cause, so that it helps nobody to guess.
    #[error("the credentials are missing, wrong, expired or revoked")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The change was based on a version that is no longer the current one.
    #[error("{0}")]
    Stale(String),
    /// A server or registry that the request needs did not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ApiError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Stale(_) => StatusCode::PRECONDITION_FAILED,
            Self::Unreachable(_) => StatusCode::FAILED_DEPENDENCY,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub type ApiResult<T> = Result<T, ApiError>;

pub fn require(actor: &Principal, role: Role) -> ApiResult<()> {
    (actor.role >= role)
        .then_some(())
        .ok_or_else(|| ApiError::Forbidden(format!("this needs the {role:?} role")))
}

pub fn not_found(what: &str, name: &str) -> ApiError {
    ApiError::NotFound(format!("there is no {what} {}", callgate_core::text::plain(name.to_owned(), 200)))
}

pub fn invalid(cause: impl ToString) -> ApiError {
    ApiError::Invalid(cause.to_string())
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<SkillError> for ApiError {
    fn from(error: SkillError) -> Self {
        if error == SkillError::NothingToWaive { invalid(error) } else { Self::Conflict(error.to_string()) }
    }
}

impl From<PackError> for ApiError {
    fn from(error: PackError) -> Self {
        Self::Invalid(error.0)
    }
}

impl From<OauthError> for ApiError {
    fn from(error: OauthError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::new(error.status(), error)
    }
}
