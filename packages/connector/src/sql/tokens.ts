// Splits a statement into tokens, as DuckDB and Postgres read it.

const LINE_COMMENT = String.raw`--[^\r\n]*`;
const ESCAPE_STRING = String.raw`E'(?:[^'\\]|\\[^]|'')*'`;
const STRING = `'[^']*'`;
const QUOTED_NAME = '"[^"]*"';
const DOLLAR_STRING = String.raw`\$(?<tag>(?:[\p{L}_][\p{L}\p{N}_]*)?)\$[^]*?\$\k<tag>\$`;
const WORD = String.raw`[\p{L}_][\p{L}\p{N}_$]*`;
const TOKEN = [
  `(?<comment>${LINE_COMMENT})`,
  `(?<quoted>${[ESCAPE_STRING, STRING, QUOTED_NAME, DOLLAR_STRING].join('|')})`,
  WORD,
  String.raw`/\*`,
  String.raw`\S`,
].join('|');

/** Stands for any string or quoted name. */
const QUOTED = "'…'";

/** Gives the position where a block comment ends, given a position just inside it. Block comments nest. */
function findCommentEnd(sql: string, start: number): number {
  let depth = 1;
  for (const { 0: mark, index } of sql.slice(start).matchAll(/\/\*|\*\//g)) {
    depth += mark === '/*' ? 1 : -1;
    if (depth === 0) return start + index + mark.length;
  }
  return sql.length;
}

/** Gives the words in upper case, and other characters one by one. Comments and quoted text are left out. */
export function tokenize(sql: string): string[] {
  const pattern = new RegExp(TOKEN, 'giu');
  const tokens: string[] = [];
  for (let found = pattern.exec(sql); found; found = pattern.exec(sql)) {
    if (found[0] === '/*') pattern.lastIndex = findCommentEnd(sql, pattern.lastIndex);
    else if (found.groups?.['quoted']) tokens.push(QUOTED);
    else if (!found.groups?.['comment']) tokens.push(found[0].toUpperCase());
  }
  return tokens;
}
