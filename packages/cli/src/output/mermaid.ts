import { firstFreeName } from '@millrace/core';
import type { DescribedColumn, DescribedTable } from './described-tables.js';

/** Uses entity codes for all but letters, digits and inner underscores, so none reads as Mermaid, Markdown or HTML. */
function escapeLabel(text: string): string {
  return text.replace(/(?<=[\p{L}\p{N}])_+(?=[\p{L}\p{N}])|([^\p{L}\p{M}\p{N}])/gu, (match, other?: string) =>
    other ? `#${other.codePointAt(0)};` : match,
  );
}

/** An attribute's name cannot be quoted, so one that Mermaid would misread gets a stand-in. */
function attributeName(name: string): string {
  const word = name
    .replace(/[^A-Za-z0-9]/gu, (other) => (/^(?=\p{L})[\u00c0-\uffff]$/u.test(other) ? other : '_'))
    .replace(/_+$/, '');
  return /^(?:$|\d|[pfu]k\b)/i.test(word) ? `_${word}` : word;
}

function attributeLines(columns: readonly DescribedColumn[]): string[] {
  const taken = new Set(columns.map(({ name }) => name));
  return columns.map(({ name, type }) => {
    // Mermaid takes no comma in a type.
    const bareType = type.replace(/\(.*/, '');
    if (attributeName(name) === name) return `${bareType} ${name}`;
    const standIn = firstFreeName(attributeName(name), (other) => taken.has(other));
    taken.add(standIn);
    return `${bareType} ${standIn} "${escapeLabel(name)}"`;
  });
}

/** Draws the tables as an entity relationship diagram. */
export function drawMermaid(tables: readonly DescribedTable[]): string[] {
  const ids = new Map<string | undefined, string>(tables.map(({ name }, index) => [name, `t${index + 1}`]));
  const entities = tables.flatMap(({ name, columns }) => [
    `  ${ids.get(name)}["${escapeLabel(name)}"] {`,
    ...attributeLines(columns).map((line) => `    ${line}`),
    '  }',
  ]);
  const links = tables
    .filter(({ parent }) => ids.has(parent))
    .map(({ name, parent }) => `  ${ids.get(parent)} ||--o{ ${ids.get(name)} : "_mr_parent_id"`);
  return ['erDiagram', ...entities, ...links];
}
