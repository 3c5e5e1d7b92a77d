/** Text that is HTML already. Only `html` makes it, so whatever else reaches the page is escaped. */
class Markup {
  constructor(readonly text: string) {}
}

export type { Markup };
export type HtmlContent = Markup | string | number | false | undefined | readonly HtmlContent[];

function renderContent(content: HtmlContent): string {
  if (content instanceof Markup) return content.text;
  if (typeof content === 'object') return content.map(renderContent).join('');
  if (content === false || content === undefined) return '';
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(strings: TemplateStringsArray, ...contents: HtmlContent[]): Markup {
  return new Markup(strings.map((part, index) => part + renderContent(contents[index])).join(''));
}
