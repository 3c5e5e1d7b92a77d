/** Spells a name or a value for a command that a message tells the user to run. */
export const quoteArgument = (text: string): string =>
  /^[\w.:+-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
