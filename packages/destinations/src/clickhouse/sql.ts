// ClickHouse's spelling of names and values. Unlike standard SQL, it takes a backslash as an escape in both.
import { PipelineError, type QueryParameter } from '@millrace/core';

const quoted = (mark: string, text: string): string =>
  `${mark}${text.replaceAll('\\', '\\\\').replaceAll(mark, `\\${mark}`).replaceAll('\0', '\\0')}${mark}`;

export const nameSql = (name: string): string => quoted('`', name);
export const textSql = (text: string): string => quoted("'", text);
export const namesSql = (names: readonly string[]): string => names.map(nameSql).join(', ');

const STRING = String.raw`'(?:[^'\\]|\\[^])*'`;
const BACKTICKED = '`(?:[^`\\\\]|\\\\[^])*`';
const COMMENT = String.raw`(?:--|//|#[ !]).*|/\*[^]*?\*/`;
const HEREDOC = String.raw`\$(?<tag>(?:[A-Za-z_]\w*)?)\$[^]*?\$\k<tag>\$`;
const TOKEN = new RegExp(
  [
    STRING,
    BACKTICKED,
    '(?:"[^"]*")+',
    `(?<comment>${COMMENT})`,
    HEREDOC,
    String.raw`(?<![\w$])\$(?<position>\d+)`,
  ].join('|'),
  'g',
);

function valueSql(value: QueryParameter): string {
  if (typeof value === 'string') return textSql(value);
  // In brackets, so that a minus before a negative number starts no comment.
  return String(value).startsWith('-') ? `(${value})` : String(value);
}

/** A user's query with its `$1` parameters filled in and its double-quoted names read the standard way. It can be put in brackets. */
export function translate(sql: string, parameters: readonly QueryParameter[]): string {
  const translated = sql.replace(TOKEN, (token: string, ...rest: unknown[]) => {
    const { comment, position } = rest.at(-1) as Partial<Record<string, string>>;
    if (comment) return ' ';
    if (!position) return token.startsWith('"') ? nameSql(token.slice(1, -1).replaceAll('""', '"')) : token;
    const value = parameters[Number(position) - 1];
    if (value === undefined)
      throw new PipelineError(
        'QUERY_FAILED',
        `The query has $${position}, but no value for it. Give one for each parameter.`,
      );
    return valueSql(value);
  });
  return translated.trim().replace(/;+$/, '');
}

/** The same length as SQL that the server printed, with blanks for what is quoted, so that a search finds only syntax. */
export function withoutQuoted(sql: string): string {
  return sql.replace(new RegExp(`${STRING}|${BACKTICKED}`, 'g'), (token) => '_'.repeat(token.length));
}
