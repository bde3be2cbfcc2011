/** @file The choice between the system's theme, light and dark, which the browser remembers. */

const THEMES = ["auto", "light", "dark"];
const STORAGE_KEY = "tensorweir.theme";

/** @returns {Storage | undefined} Nothing where the user has blocked site data. */
function storage() {
  try {
    return localStorage;
  } catch {
    return undefined;
  }
}

/** @param {HTMLElement} button */
export function offerThemes(button) {
  let chosen = Math.max(THEMES.indexOf(storage()?.getItem(STORAGE_KEY) ?? ""), 0);
  const apply = () => {
    document.documentElement.dataset.theme = THEMES[chosen];
    button.textContent = `Theme: ${THEMES[chosen]}`;
  };
  button.addEventListener("click", () => {
    chosen = (chosen + 1) % THEMES.length;
    storage()?.setItem(STORAGE_KEY, THEMES[chosen]);
    apply();
  });
  apply();
}
