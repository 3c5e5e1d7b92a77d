import { Document, Scalar, visit } from 'yaml';
import { toUnicodeEscape } from '../output/text.js';

/** Words, paths and quantities. Any other text is quoted. */
const PLAIN = /^(?:[A-Za-z/][\w./-]*|\d+[MG]i)$/;
/** Kubernetes reads YAML 1.1, in which these break a line or are not allowed. They can stand only between quotes. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

function renderDocument(object: object): string {
  // `compat` quotes words such as `no` and `on`.
  const document = new Document(object, { compat: 'yaml-1.1', aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === 'string' && !PLAIN.test(node.value)) node.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return document.toString({ doubleQuotedAsJSON: true, lineWidth: 0 }).replace(UNSAFE, toUnicodeEscape);
}

export const toYaml = (objects: readonly object[]): string => objects.map(renderDocument).join('---\n');
