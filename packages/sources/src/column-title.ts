// Notices a title above a table of one column of text, where no row is wider than another and none has a number.

interface SingleCellRow {
  readonly text: string;
  readonly followsBlankLine: boolean;
}

/** The header is looked for under this many titles. */
const MAX_TITLES = 5;
const COMMENT = /^#\s/;
const PHRASE = /\S\s+\S/;
const USUAL_NAME =
  /^(?:\p{L}+[ _])?(?:names?|ids?|e-?mails?|urls?|codes?|skus?)$|^(?:address|city|country|customer|domain|item|product|title|user(?:name)?)$/iu;

const isUsualName = ({ text }: SingleCellRow): boolean => USUAL_NAME.test(text.trim());

/** Whether the first of a table's rows may be a title, with the header further down. */
export function mayHaveColumnTitle(rows: readonly SingleCellRow[]): boolean {
  const [first, second, third] = rows;
  if (!first || !second || !third || isUsualName(first)) return false;
  if (COMMENT.test(first.text) && !COMMENT.test(rows.at(-1)?.text ?? '')) return true;
  // Several gaps are missing values, and several usual names are a list of names.
  const afterGaps = rows.slice(1).filter(({ followsBlankLine }) => followsBlankLine);
  const [afterGap] = afterGaps;
  const isSetApart = afterGaps.length === 1 && rows.slice(1, MAX_TITLES + 1).some((row) => row === afterGap);
  const header = (isSetApart && afterGap) || second;
  if (isUsualName(header) && rows.filter(isUsualName).length === 1) return true;
  return isSetApart && rows.slice(0, rows.indexOf(header)).every(({ text }) => PHRASE.test(text));
}
