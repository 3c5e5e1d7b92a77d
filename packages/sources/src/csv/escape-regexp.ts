/** Escapes text so that a regular expression matches it as it is, in JavaScript and in DuckDB. */
export const escapeRegExp = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
