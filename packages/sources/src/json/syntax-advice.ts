/** Something that programs and people put in JSON, and that JSON does not allow. */
interface CommonMistake {
  /** The characters at which a parser may stop because of it. */
  readonly characters: string;
  /** Finds it in a line whose strings were emptied. */
  readonly pattern: RegExp;
  readonly advice: string;
}

const COMMON_MISTAKES: readonly CommonMistake[] = [
  { characters: '`', pattern: /^\s*```/, advice: 'Remove the Markdown fence around the data.' },
  { characters: '/#', pattern: /\/[/*]|^\s*#/, advice: 'JSON has no comments, so remove them.' },
  {
    characters: 'NI',
    pattern: /\b(?:NaN|Infinity|None)\b/,
    advice: 'JSON has no NaN, Infinity or None, so write null or a string.',
  },
  { characters: ']}', pattern: /,\s*[\]}]|[\]}],\s*$/, advice: 'JSON allows a comma only between two values.' },
];

const SEARCH_LENGTH = 100_000;

/** Says how to mend a line that does not parse, if it shows a common mistake. */
export function adviseOnLine(text: string): string | undefined {
  const outsideStrings = text.slice(0, SEARCH_LENGTH).replace(/"(?:[^"\\]|\\.)*"?/g, '""');
  return COMMON_MISTAKES.find(({ pattern }) => pattern.test(outsideStrings))?.advice;
}

/** The same for a character that stands where a key or a value should. */
export function adviseOnCharacter(character: string): string | undefined {
  return COMMON_MISTAKES.find(({ characters }) => characters.includes(character))?.advice;
}
