//! Why an operation gave no output, in a form that can travel between processes.

use std::path::PathBuf;

use relane_storage::StoreError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::SentRejection;
use crate::{Error, Rejection};

pub(super) type Result<T, E = ServiceError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ServiceError {
    Executor(#[serde(with = "SentError")] Error),
    /// The process with this id has the store open, and runs tools with other settings than the caller expects.
    OtherSettings(u32),
    /// The operation would wait, and too many others do.
    TooManyWaiting,
    /// Nobody reads the answer any more.
    CallerGone,
}

impl<E: Into<Error>> From<E> for ServiceError {
    fn from(error: E) -> Self {
        Self::Executor(error.into())
    }
}

impl ServiceError {
    /// The error, unless asking again could give another answer.
    pub(crate) fn as_final(&self) -> Option<&Error> {
        match self {
            Self::Executor(error) if *error != Error::ShuttingDown && !error.is_outage() => Some(error),
            _ => None,
        }
    }

    /// For a door that cannot wait and ask again.
    pub(crate) fn into_error(self) -> Error {
        match self {
            Self::Executor(error) => error,
            Self::OtherSettings(pid) => {
                Rejection::Conflict(format!("process {pid} has the store open with other settings")).into()
            }
            Self::TooManyWaiting => crate::slots::too_many_waiting().into(),
            Self::CallerGone => Error::ShuttingDown,
        }
    }
}

/// An [`Error`] between processes. It is a separate type so that this form is no public interface.
#[derive(Serialize, Deserialize)]
enum ErrorForm {
    Rejected(#[serde(with = "SentRejection")] Rejection),
    ShuttingDown,
    Fenced(String),
    Owned(String),
    Unavailable(String),
    KeyTooLong(usize),
    KeyExists,
    Locked(PathBuf),
    NewerFormat(String),
    Damaged(String),
    Failed(String),
}

/// For `#[serde(with)]`.
pub(super) struct SentError;

impl SentError {
    pub(super) fn serialize<S: Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match error.clone() {
            Error::Rejected(rejection) => ErrorForm::Rejected(rejection),
            Error::ShuttingDown => ErrorForm::ShuttingDown,
            Error::Store(StoreError::Fenced(scope)) => ErrorForm::Fenced(scope),
            Error::Store(StoreError::Owned(scope)) => ErrorForm::Owned(scope),
            Error::Store(StoreError::Unavailable(why)) => ErrorForm::Unavailable(why),
            Error::Store(StoreError::KeyTooLong(bytes)) => ErrorForm::KeyTooLong(bytes),
            Error::Store(StoreError::KeyExists) => ErrorForm::KeyExists,
            Error::Store(StoreError::Locked(folder)) => ErrorForm::Locked(folder),
            Error::Store(StoreError::NewerFormat(format)) => ErrorForm::NewerFormat(format),
            Error::Store(StoreError::Damaged(why)) => ErrorForm::Damaged(why),
            Error::Store(StoreError::Failed(why)) => ErrorForm::Failed(why),
            Error::Store(other) => ErrorForm::Failed(other.to_string()),
        };
        form.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Error, D::Error> {
        Ok(match ErrorForm::deserialize(deserializer)? {
            ErrorForm::Rejected(rejection) => rejection.into(),
            ErrorForm::ShuttingDown => Error::ShuttingDown,
            ErrorForm::Fenced(scope) => StoreError::Fenced(scope).into(),
            ErrorForm::Owned(scope) => StoreError::Owned(scope).into(),
            ErrorForm::Unavailable(why) => StoreError::Unavailable(why).into(),
            ErrorForm::KeyTooLong(bytes) => StoreError::KeyTooLong(bytes).into(),
            ErrorForm::KeyExists => StoreError::KeyExists.into(),
            ErrorForm::Locked(folder) => StoreError::Locked(folder).into(),
            ErrorForm::NewerFormat(format) => StoreError::NewerFormat(format).into(),
            ErrorForm::Damaged(why) => StoreError::Damaged(why).into(),
            ErrorForm::Failed(why) => StoreError::Failed(why).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_the_same_in_the_process_that_receives_it() {
        let text = || String::from("why");
        let of_the_store = [
            StoreError::Fenced(text()),
            StoreError::Owned(text()),
            StoreError::Unavailable(text()),
            StoreError::KeyTooLong(9),
            StoreError::KeyExists,
            StoreError::Locked("folder".into()),
            StoreError::NewerFormat(text()),
            StoreError::Damaged(text()),
            StoreError::Failed(text()),
            StoreError::Closed,
        ];
        for error in of_the_store.map(Error::from).into_iter().chain([Rejection::NoModel.into()]) {
            let sent = rmp_serde::to_vec_named(&ServiceError::from(error.clone())).unwrap();
            assert_eq!(rmp_serde::from_slice::<ServiceError>(&sent).unwrap().into_error(), error);
        }
    }
}
