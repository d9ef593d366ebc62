#include "config/settings.h"

#define HELP_COLUMNS 92

static void print_wrapped(FILE *out, struct str text) {
    size_t column = 0;
    while (text.ptr != NULL) {
        struct str word = str_cut(&text, ' ');
        if (column > 0 && column + word.len > HELP_COLUMNS) {
            (void)fputc('\n', out);
            column = 0;
        }
        (void)fprintf(out, "%s%.*s", column == 0 ? "      " : " ", STR_ARG(word));
        column += word.len + 1;
    }
    (void)fputc('\n', out);
}

void settings_print_help(FILE *out) {
    /* The table's last section holds the settings that have no effect, which --help leaves out. */
    size_t end = settings_count - 1;
    while (settings[end].kind != SETTING_HEADING)
        end--;
    for (const struct setting *setting = settings; setting < &settings[end]; setting++) {
        if (setting->kind == SETTING_HEADING) {
            (void)fprintf(out, "\n%s:\n", setting->help);
            continue;
        }
        (void)fputs("  --", out);
        for (const char *letter = setting->name; *letter != '\0'; letter++)
            (void)fputc(*letter == '_' ? '-' : *letter, out);
        (void)fputs(setting->kind == SETTING_BOOL ? "[=false]" : " VALUE", out);
        const char *fallback =
            setting->serve_fallback != NULL ? setting->serve_fallback : setting->fallback;
        if (fallback != NULL)
            (void)fprintf(out, "  (default: %s)", fallback);
        (void)fputc('\n', out);
        print_wrapped(out, str_of(setting->help));
    }
}

static void print_code(FILE *out, const char *text) {
    (void)fputc('`', out);
    for (; *text != '\0'; text++)
        (void)fprintf(out, "%s%c", *text == '|' ? "\\" : "", *text);
    (void)fputc('`', out);
}

static void print_row(FILE *out, const struct setting *setting) {
    (void)fprintf(out, "| `%s` | ", setting->name);
    if (setting->fallback != NULL)
        print_code(out, setting->fallback);
    if (setting->serve_fallback != NULL)
        (void)fprintf(out, " (`serve`: `%s`)", setting->serve_fallback);
    (void)fprintf(out, " | %s", setting->help);
    if (setting->variable != NULL)
        (void)fprintf(out, " Its variable is `%s`.", setting->variable);
    if ((setting->flags & SETTING_NO_VARIABLE) != 0 && setting->kind < SETTING_IGNORED)
        (void)fputs(" No variable overrides it.", out);
    (void)fputs(" |\n", out);
}

void settings_print_markdown(FILE *out) {
    for (size_t i = 0; i < settings_count; i++) {
        if (settings[i].kind == SETTING_HEADING)
            (void)fprintf(out, "%s## %s\n\n| Setting | Default | Meaning |\n|---|---|---|\n",
                          i > 0 ? "\n" : "", settings[i].help);
        else
            print_row(out, &settings[i]);
    }
}
