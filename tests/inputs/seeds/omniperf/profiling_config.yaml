remaining: app --token PLANTED-SECRET
