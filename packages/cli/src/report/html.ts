/** Text that is HTML already. Only `html` makes it, so whatever else reaches the page is escaped. */
class Markup {
  constructor(readonly text: string) {}
}

export type { Markup };
export type Content = Markup | string | number | false | undefined | readonly Content[];

function textOf(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (typeof content === 'object') return content.map(textOf).join('');
  return content === false || content === undefined
    ? ''
    : String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(strings: TemplateStringsArray, ...contents: Content[]): Markup {
  return new Markup(strings.map((part, at) => part + textOf(contents[at])).join(''));
}
