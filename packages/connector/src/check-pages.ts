// A connector may be plain JavaScript, and the engine trusts the pages that reach it.
import { DATA_TYPES, isRecord, MAX_PRECISION, PipelineError, wholeNumber, type SourcePage } from '@millrace/core';

const PAGE_FORMS = "{ kind: 'rows', rows } or { kind: 'arrow', batch }";

/** Says what is wrong with a `SourceType`, if anything is. */
function findTypeProblem(stated: unknown): string | undefined {
  if (!isRecord(stated)) return "a type is an object such as { type: 'text' }";
  const { type, precision, scale } = stated;
  if (type === 'struct') return findFieldsProblem(stated.fields);
  if (type === 'list') return findTypeProblem(stated.item);
  if (type === 'decimal') {
    const isValid =
      wholeNumber(1, MAX_PRECISION).accepts(precision) && wholeNumber(0, Number(precision)).accepts(scale);
    return isValid ? undefined : `a decimal needs a "precision" from 1 to ${MAX_PRECISION}, and a "scale" no larger`;
  }
  if (type === 'empty' || DATA_TYPES.some((known) => known === type)) return undefined;
  return `there is no type "${String(type)}". Choose from: ${DATA_TYPES.join(', ')}, struct, list, empty`;
}

function findFieldsProblem(fields: unknown): string | undefined {
  if (!Array.isArray(fields)) return '"fields" must be a list';
  for (const field of fields) {
    if (!isRecord(field) || typeof field.key !== 'string') return 'each field needs a "key"';
    const problem = findTypeProblem(field.type);
    if (problem) return `for "${field.key}", ${problem}`;
  }
  return undefined;
}

const SHAPE_CHECKS: Readonly<Record<SourcePage['kind'], (page: Record<string, unknown>) => boolean>> = {
  rows: ({ rows }) => Array.isArray(rows),
  // An Arrow `Table` has `batches`, and each of those is a page.
  arrow: ({ batch }) => isRecord(batch) && 'numRows' in batch && !('batches' in batch),
};

function isPage(page: SourcePage): boolean {
  return isRecord(page) && Object.hasOwn(SHAPE_CHECKS, page.kind) && SHAPE_CHECKS[page.kind](page);
}

/** Passes on a connector's pages, and refuses one that is malformed. `owner` starts the message. */
export async function* checkPages(
  owner: string,
  pages: AsyncIterable<SourcePage> | Iterable<SourcePage>,
): AsyncGenerator<SourcePage> {
  let checkedFields: unknown;
  for await (const page of pages) {
    if (!isPage(page))
      throw new PipelineError('INVALID_SOURCE', `${owner} yielded something that is not a page. Yield ${PAGE_FORMS}.`);
    if (page.kind === 'rows' && page.fields && page.fields !== checkedFields) {
      const problem = findFieldsProblem(page.fields);
      if (problem) throw new PipelineError('INVALID_SOURCE', `${owner} yielded a page with bad fields: ${problem}.`);
      checkedFields = page.fields;
    }
    yield page;
  }
}
