//! Creating the tables, and checking their version.

use sqlx::{AssertSqlSafe, Connection, PgConnection, query, query_scalar, raw_sql};

use crate::{Result, StoreError};

const VERSION: i32 = 1;

/// Creates the tables if necessary, and checks their version. `schema` must be validated, as it goes into SQL.
pub(super) async fn prepare(connection: &mut PgConnection, schema: &str) -> Result<()> {
    if !has_tables(connection, schema).await? {
        let mut transaction = connection.begin().await?;
        // Take a lock, since `IF NOT EXISTS` is not safe against another node that is starting at the same time.
        query("SELECT pg_advisory_xact_lock(hashtext('relane'), hashtext($1))")
            .bind(schema)
            .execute(&mut *transaction)
            .await?;
        if !has_tables(&mut transaction, schema).await? {
            create(&mut transaction, schema).await?;
        }
        transaction.commit().await?;
    }
    match query_scalar("SELECT version FROM format").fetch_one(&mut *connection).await? {
        VERSION => {}
        newer => return Err(StoreError::NewerFormat(format!("version {newer} of the PostgreSQL schema"))),
    }
    if !query_scalar::<_, bool>("SELECT current_setting('fsync')::boolean").fetch_one(connection).await? {
        tracing::warn!("the database runs with fsync off, so a power cut there can make a call run twice");
    }
    Ok(())
}

async fn has_tables(connection: &mut PgConnection, schema: &str) -> Result<bool> {
    let exists = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'format')";
    Ok(query_scalar(exists).bind(schema).fetch_one(connection).await?)
}

async fn create(connection: &mut PgConnection, schema: &str) -> Result<()> {
    // A role that was given an empty schema may lack the right to make one.
    let exists = query_scalar("SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)").bind(schema);
    let exists: bool = exists.fetch_one(&mut *connection).await?;
    let creation = if exists { String::new() } else { format!("CREATE SCHEMA \"{schema}\";") };
    let tables = include_str!("schema.sql");
    raw_sql(AssertSqlSafe(format!("{creation} SET search_path = \"{schema}\"; {tables}")))
        .execute(connection)
        .await?;
    Ok(())
}

pub(super) async fn remove(connection: &mut PgConnection, schema: &str) -> Result<()> {
    raw_sql(AssertSqlSafe(format!("DROP SCHEMA \"{schema}\" CASCADE"))).execute(connection).await?;
    Ok(())
}
