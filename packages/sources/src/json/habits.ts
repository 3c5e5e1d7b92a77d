/** Things that programs and people put in JSON and JSON does not allow. */
interface Habit {
  /** The characters at which a parser may trip over it. */
  readonly firsts: string;
  /** Finds it in a line whose strings were emptied. */
  readonly pattern: RegExp;
  readonly cure: string;
}

const HABITS: readonly Habit[] = [
  { firsts: '`', pattern: /^\s*```/, cure: 'Remove the Markdown fence around the data.' },
  { firsts: '/#', pattern: /\/[/*]|^\s*#/, cure: 'JSON has no comments, so remove them.' },
  {
    firsts: 'NI',
    pattern: /\b(?:NaN|Infinity|None)\b/,
    cure: 'JSON has no NaN, Infinity or None, so write null or a string.',
  },
  { firsts: ']}', pattern: /,\s*[\]}]|[\]}],\s*$/, cure: 'JSON allows a comma only between two values.' },
];

const SEARCH_LENGTH = 100_000;

/** The likely cure for a line that does not parse. */
export function cureForLine(text: string): string | undefined {
  const outsideStrings = text.slice(0, SEARCH_LENGTH).replace(/"(?:[^"\\]|\\.)*"?/g, '""');
  return HABITS.find(({ pattern }) => pattern.test(outsideStrings))?.cure;
}

/** The likely cure for a character that stands where a key or a value should. */
export function cureForCharacter(character: string): string | undefined {
  return HABITS.find(({ firsts }) => firsts.includes(character))?.cure;
}
