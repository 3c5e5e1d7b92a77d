// `query` only reads. A database's own read-only mode protects its tables, but lets COPY TO, ATTACH and SET through.
import { PipelineError } from '@millrace/core';
import { tokenize } from './tokens.js';

/** The first words of the statements that read, in any of the dialects. */
const READ_KEYWORDS = new Set([
  'SELECT',
  'FROM',
  'WITH',
  'VALUES',
  'TABLE',
  'DESCRIBE',
  'DESC',
  'SHOW',
  'EXISTS',
  'SUMMARIZE',
  'EXPLAIN',
  'PIVOT',
  'PIVOT_WIDER',
  'UNPIVOT',
  'PIVOT_LONGER',
]);
const EXPLAIN_FLAGS = new Set(['ANALYZE', 'ANALYSE', 'VERBOSE']);
/** The statements that write and may stand in a WITH clause. */
const WRITE_KEYWORDS_IN_WITH = new Set(['INSERT', 'UPDATE', 'DELETE', 'MERGE', 'COPY', 'TRUNCATE']);

export function refusedQuery(reason: string, cause?: unknown): PipelineError {
  return new PipelineError(
    'QUERY_FAILED',
    `A query only reads, and ${reason}. Give one read-only statement, such as a SELECT. ` +
      `To remove tables, use "millrace drop", and for other changes the database's own client.`,
    { cause },
  );
}

function checkFirstWord(tokens: readonly string[]): void {
  const first = tokens.find((token) => token !== '(');
  if (first === undefined) throw refusedQuery('this one is empty');
  if (!READ_KEYWORDS.has(first)) throw refusedQuery(`${first} does not start a statement that reads`);
}

/** Gives the statement that follows EXPLAIN and its options, since EXPLAIN ANALYZE runs it. */
function explainedStatement(tokens: readonly string[]): readonly string[] {
  const [, next = '', afterNext = ''] = tokens;
  const hasOptionList = next === '(' && afterNext !== '(' && !READ_KEYWORDS.has(afterNext);
  const rest = tokens.slice(hasOptionList ? tokens.indexOf(')') + 1 : 1);
  return rest.slice(rest.findIndex((token) => !EXPLAIN_FLAGS.has(token)));
}

/** Refuses a write in the place of a common table expression's query. */
function checkWithClauses(tokens: readonly string[]): void {
  for (const [index, token] of tokens.entries()) {
    const opensClause = tokens[index - 1] === '(' && ['AS', 'MATERIALIZED'].includes(tokens[index - 2] ?? '');
    if (opensClause && WRITE_KEYWORDS_IN_WITH.has(token))
      throw refusedQuery(`this one has ${token} in its WITH clause`);
  }
}

/**
 * Refuses all but one statement that reads, quoted as in DuckDB and Postgres. A write that this cannot see, as in
 * `WITH … DELETE`, is left to a read-only transaction.
 */
export function checkReadOnly(sql: string): void {
  const tokens = tokenize(sql);
  while (tokens.at(-1) === ';') tokens.pop();
  if (tokens.includes(';')) throw refusedQuery('this one has several statements');
  checkFirstWord(tokens[0] === 'EXPLAIN' ? explainedStatement(tokens) : tokens);
  checkWithClauses(tokens);
}

/** Checks only the first word, for a dialect that quotes in other ways and runs one statement at a time. */
export function checkStartsAsRead(sql: string): void {
  checkFirstWord(tokenize(sql));
}
