// Reads the `Link` header (RFC 8288). Commas and semicolons may stand inside a URL or in quotes, so it cannot be split.

const LINK = /<([^<>]*)>((?:"(?:[^"\\]|\\.)*"|[^"<])*)/g;
const PARAMETER = /;\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,]*))/g;

/** The words of a link's first `rel` parameter. */
function parseRelations(parameters: string): string[] {
  for (const [, name = '', quoted, bare = ''] of parameters.matchAll(PARAMETER)) {
    if (name.toLowerCase() === 'rel') return (quoted ?? bare).toLowerCase().split(/\s+/);
  }
  return [];
}

/** The target of the link with `rel="next"`. */
export function findNextLink(headers: Headers): string | undefined {
  for (const [, target, parameters = ''] of (headers.get('link') ?? '').matchAll(LINK)) {
    if (parseRelations(parameters).includes('next')) return target;
  }
  return undefined;
}
